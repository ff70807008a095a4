# Cyclic voltammetry with Butler-Volmer kinetics, at the scan rate v. c is the oxidised share of a 1 mM solution.
c_t = D*c_xx
E = abs(v*t - 0.6[V]) - 0.3[V]
eta = (E - E0)/25.693[mV]
i = -96485[C/mol]*0.07[cm^2]*1[mmol/L]*D*c_x(x=0)

x in [0, inf]
t in [0, 12[s]], 241 frames
D*c_x = k0*(c*exp(-alpha*eta) - (1 - c)*exp((1 - alpha)*eta)) at x = 0
c = 1 at t = 0

given v [V/s]
shared D [cm^2/s], k0, E0, alpha in [0, 1]

simulate:
  v ~ uniform(0.07, 0.1)
  D = 7e-6
  k0 = 3e-3
  E0 = 0.02
  alpha = 0.45
  observe i
