"""The code that a winner's file carries. It needs nothing but PyTorch.

duse joins these modules into that file, without their imports of each other.
"""
