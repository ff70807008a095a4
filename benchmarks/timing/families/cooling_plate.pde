# A plate that loses heat through its faces and its edges. The solver chooses the grid.
T_t = D*laplace(T) - h*T
x in [0, 2]
y in [0, 1]
t in [0, 1], 21 frames
dn(T) = -2*T on boundary
simulate:
  D ~ uniform(0.02, 0.05)
  h ~ uniform(0.2, 0.6)
  T ~ gp(length=0.4)
