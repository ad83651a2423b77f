data { int N; int M; matrix[N, M] X; vector[N] Y; }
transformed data {
  matrix[N, M - 1] centred;
  for (m in 2:M) centred[:, m - 1] = X[:, m] - mean(X[:, m]);
}
parameters { vector[M - 1] b; real Intercept; real<lower=0> sigma; }
model {
  b ~ std_normal();
  Intercept ~ student_t(3, 8, 10);
  sigma ~ student_t(3, 0, 10);
  Y ~ normal_id_glm(centred, Intercept, b, sigma);
}
