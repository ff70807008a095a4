Ss*h_t = k*laplace(h)
r in [0.076, inf], cylinder
0.076*h_t = 2*98*k*h_r at r = 0.076
h = 0 at r = inf
h = where(r <= 0.076, 0.56, 0) at t = 0
