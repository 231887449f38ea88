"""The tensors that an application gives and gets: their forms, layouts and buffers."""
