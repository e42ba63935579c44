"""A folder for each kind of file or model that eqsat reads or writes."""
