"""A file for each lesson, named lesson_NN.py. Every `Task` at the top level of one is an exercise."""
