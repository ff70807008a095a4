# Navier-Stokes in two dimensions: the vorticity w on a periodic square, and its stream function p.
w_t + p_y*w_x - p_x*w_y = nu*laplace(w)
laplace(p) = -w

x in [0, 2*pi], 32 points
y in [0, 2*pi], 32 points
t in [0, 4], 41 frames
periodic x, y

unknown nu

simulate:
  nu ~ uniform(0.03, 0.08)
  w ~ gp(length=1)
