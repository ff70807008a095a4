# Poisson-Nernst-Planck: cations p and anions m charge two blocking electrodes. l is the Debye length.
p_t = Dp*(p_x + p*V_x)_x
m_t = Dm*(m_x - m*V_x)_x
-2*l^2*V_xx = p - m

x in [0, 1]
t in [0, 0.2], 51 frames
p_x + p*V_x = 0 on boundary
m_x - m*V_x = 0 on boundary
V = -1 at x = 0
V = 1 at x = 1
p = 1 at t = 0
m = 1 at t = 0

unknown Dp, Dm, l

simulate:
  Dp ~ uniform(0.8, 1.2)
  Dm ~ uniform(1.2, 2)
  l ~ uniform(0.05, 0.1)
