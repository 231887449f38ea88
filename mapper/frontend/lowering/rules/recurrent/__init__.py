"""LSTM, GRU and RNN."""

from mapper.frontend.lowering.rules.recurrent import sequences

__all__ = ["sequences"]
