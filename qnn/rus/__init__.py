"""Networks of repeat-until-success neurons."""
