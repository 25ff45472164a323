"""Reading PennyLane's circuits into the form that the kernels run."""
