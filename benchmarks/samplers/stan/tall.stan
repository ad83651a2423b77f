data { int N; int M; matrix[N, M] X; array[N] int y; }
parameters { vector[M] b; }
model {
  b ~ std_normal();
  y ~ bernoulli_logit_glm(X, 0, b);
}
