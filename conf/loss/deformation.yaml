fit: deformation
