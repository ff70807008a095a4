# A pumping test in a leaky aquifer: transmissivity T, storativity S, and the resistance c of the layer above.
S*s_t = T*laplace(s) - s/c

r in [0.1[m], inf], cylinder
t in [0, 1[d]], 101 frames
-2*pi*r*T*s_r = 800[m^3/d] at r = 0.1[m]
s = 0 at r = inf
s = 0[m] at t = 0

unknown T [m^2/d], S, c [d]

simulate:
  T ~ loguniform(300, 2000)
  S ~ loguniform(5e-4, 3e-3)
  c ~ loguniform(100, 500)
  observe s at r = 30, 90
