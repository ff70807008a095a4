Ss*h_t = k*laplace(h) - h/(37*c)
r in [0.1, inf], cylinder
2*pi*r*37*k*h_r = 761 at r = 0.1
h = 0 at r = inf
h = 0 at t = 0
