"""The evaluation of clusters of visits."""
