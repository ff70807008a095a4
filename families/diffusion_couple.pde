# Diffusion couples, annealed at the temperatures Temp. Their profiles give Arrhenius' D0 and Q.
c_t = D*c_xx
D = D0*exp(-Q/(8.314462[J/mol/K]*Temp))

x in [-500[um], 500[um]]
t in [0, 36000[s]], 11 frames
no flux on boundary
c = where(x < 0, 0, 1) at t = 0

given Temp [K]
shared D0 [m^2/s], Q [kJ/mol]

simulate:
  Temp ~ uniform(1150, 1350)
  D0 = 2e-5
  Q = 200
