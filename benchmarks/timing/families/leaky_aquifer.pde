# Steady head in an aquifer that leaks through its floor.
-div(K*grad(h)) + 5*h = 1
x in [0, 1], 48 cells
y in [0, 1], 48 cells
h = 0 on boundary
given K(x, y)
simulate:
  K ~ gp(length=0.2, min=0.2, max=2)
