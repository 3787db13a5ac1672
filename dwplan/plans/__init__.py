"""The public interface to single layers and fused blocks."""
