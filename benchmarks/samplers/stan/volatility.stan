data { int N; vector[N] y; }
parameters { real mean; real<lower=-1, upper=1> phi; real<lower=0> sd; vector[N] z; }
model {
  mean ~ normal(0, 5);
  sd ~ cauchy(0, 2);
  z ~ std_normal();
  vector[N] h = sd * z;
  h[1] /= sqrt(1 - square(phi));
  for (t in 2:N) h[t] += phi * h[t - 1];
  y ~ normal(0, exp((mean + h) / 2));
}
