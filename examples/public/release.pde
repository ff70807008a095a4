c_t = D*laplace(c)
r in [0, 5.1], sphere
c = 0 on boundary
c = 1 at t = 0
Q = 100 - (100 - burst)*mean(c)
