# Inverse heat conduction: the flux q(t) into a steel plate, from a thermocouple under its surface.
3.8e6[J/m^3/K]*T_t = k*T_xx
k = 15[W/m/K]

x in [0, 10[mm]]
t in [0, 60[s]], 121 frames
-k*T_x = q(t) at x = 0
T_x = 0 at x = 10[mm]
T = 20[degC] at t = 0

unknown q(t) [kW/m^2]

simulate:
  q(t) ~ gp(length=12, mean=50, std=20)
  observe T at x = 2
