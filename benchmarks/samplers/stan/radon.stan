data { int N; int J; array[N] int county_idx; vector[N] log_uppm; vector[N] floor_measure; vector[N] log_radon; }
parameters { real m; vector[2] b; real<lower=0> s; real<lower=0> sigma; vector[J] z; }
model {
  m ~ normal(0, 10);
  b ~ normal(0, 10);
  s ~ std_normal();
  sigma ~ std_normal();
  z ~ std_normal();
  vector[J] a = m + s * z;
  log_radon ~ normal(a[county_idx] + b[1] * log_uppm + b[2] * floor_measure, sigma);
}
