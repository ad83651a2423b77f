data { int N; vector[N] y; }
parameters { simplex[2] theta1; simplex[2] theta2; positive_ordered[2] mu; }
model {
  mu ~ normal([3, 10]', 1);
  vector[N] emission1 = -0.5 * square(y - mu[1]);
  vector[N] emission2 = -0.5 * square(y - mu[2]);
  vector[2] from1 = log(theta1);
  vector[2] from2 = log(theta2);
  real forward1 = emission1[1];
  real forward2 = emission2[1];
  for (t in 2:N) {
    real next1 = log_sum_exp(forward1 + from1[1], forward2 + from2[1]) + emission1[t];
    forward2 = log_sum_exp(forward1 + from1[2], forward2 + from2[2]) + emission2[t];
    forward1 = next1;
  }
  target += log_sum_exp(forward1, forward2);
}
