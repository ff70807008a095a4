# Buckley-Leverett: water of saturation s drives oil out of a core. M is the water's viscosity over the oil's.
s_t + (s^2/(s^2 + M*(1 - s)^2))_x = 0

x in [0, 1]
t in [0, 1], 51 frames
s = 1 at x = 0
s = 0 at t = 0

unknown M in [0.01, 100]

simulate:
  M ~ loguniform(0.2, 2)
