data { int N; int M; array[N, M] int y; }
transformed data {
  array[N * M] int answers;
  for (i in 1:N) for (j in 1:M) answers[i + N * (j - 1)] = y[i, j];
}
parameters { vector[M] theta; real<lower=0> s_a; real<lower=0> s_b; vector[N] z_a; real m; vector[N] z_b; }
model {
  theta ~ std_normal();
  s_a ~ normal(0, 2);
  s_b ~ normal(0, 2);
  z_a ~ std_normal();
  m ~ normal(0, 5);
  z_b ~ std_normal();
  vector[N] a = exp(s_a * z_a);
  answers ~ bernoulli_logit(to_vector(a * theta' - rep_matrix(a .* (m + s_b * z_b), M)));
}
