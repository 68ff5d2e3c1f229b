"""The `normals` pipeline: a unit normal for each point, from its nearest neighbours."""
