"""Right results and gradients for circuits with postselection."""
