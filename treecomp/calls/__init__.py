"""What the public methods take and give: the trainers' spellings, other results, names and descriptions."""
