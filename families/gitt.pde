# A battery's GITT pulse: the current I fills particles to the share c, and V follows their surface.
c_t = D*laplace(c)
I = where(t < 600[s], 1[mA], 0)
V = U(c(r=r0)) - Rs*I
U(s) = (4.3 - 1.1*s + 0.5*s^2)*1[V]
r0 = 5[um]

r in [0, r0], sphere
t in [0, 2400[s]], 241 frames
D*c_r = I*r0/(3*5[mA*h]) at r = r0
c = 0.4 at t = 0

unknown D, Rs [ohm]

simulate:
  D ~ loguniform(1e-3, 1e-2)
  Rs ~ uniform(5, 20)
  observe V
