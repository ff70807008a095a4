# A loaded bead empties into a stirred bath, with the partition coefficient K. Only the bath b is sampled.
c_t = D*laplace(c)
lumped b
300[mm^3]*b_t = -4*pi*r0^2*D*c_r(r=r0)
r0 = 2[mm]

r in [0, r0], sphere
t in [0, 7200[s]], 61 frames
K*c = b at r = r0
c = 200 at t = 0
b = 0 at t = 0

unknown D, K

simulate:
  D ~ loguniform(1e-4, 5e-4)
  K ~ uniform(0.3, 1.5)
  observe b
