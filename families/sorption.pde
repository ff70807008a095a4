# Sorption by weight: a film takes up vapour through both faces, and a balance records the gain M.
c_t = D*c_xx
M = M_inf*mean(c)

x in [0, 100[um]]
t in [0, 3600[s]], 121 frames
c = 1 on boundary
c = 0 at t = 0

unknown D, M_inf

simulate:
  D ~ loguniform(0.3, 3)
  M_inf ~ uniform(1, 5)
  observe M
