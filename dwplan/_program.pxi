# Running a program: the steps of a model, in one parallel region.
