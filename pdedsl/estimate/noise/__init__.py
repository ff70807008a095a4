"""What kind of noise the residuals are, and what part of them is no noise."""
