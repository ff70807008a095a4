"""From unknowns to predicted measurements. Nothing here knows of noise, priors or statuses."""
