data { int N; array[N] int switched; vector[N] dist_; vector[N] arsenic; vector[N] educ; vector[N] assoc; }
transformed data { matrix[N, 4] X = append_col(append_col(dist_, arsenic), append_col(educ, assoc)); }
parameters { vector[5] b; }
model {
  b ~ normal(0, 10);
  switched ~ bernoulli_logit_glm(X, b[1], b[2:5]);
}
