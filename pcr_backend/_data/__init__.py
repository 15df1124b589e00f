"""The user's rows, their moments and scaling, and the form that results take."""
