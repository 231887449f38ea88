"""Figures as findings and tables write them."""

from snapshot_format.details.profile import ChannelStatistics, Lowest


def time_text(milliseconds: float) -> str:
    decimals = sum(milliseconds < step for step in (100, 10, 1, 0.01))
    return f"{milliseconds:,.{decimals}f} ms"


def size_text(size_bytes: int) -> str:
    if size_bytes < 1 << 10:
        return f"{size_bytes} bytes"
    return f"{size_bytes / (1 << 10):,.1f} KB" if size_bytes < 1 << 20 else f"{size_bytes / (1 << 20):,.1f} MB"


def share_text(part: float, whole: float) -> str:
    share = part / whole if whole else 0.0
    if 0 < share < 0.01:
        return "under 1%"
    return f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def channel_text(channel: ChannelStatistics | Lowest) -> str:
    return f"{channel.direction} {channel.column}:{channel.channel}"


def slow_channel_text(channel: ChannelStatistics, others_mb_s: float) -> str:
    name = channel_text(channel)
    return f"Channel {name} averages {channel.mean_mb_s:,.0f} MB/s, where the others reach {others_mb_s:,.0f}"
