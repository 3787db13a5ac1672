"""Which layers each suite times, and who races on them."""

from dataclasses import dataclass, replace

from benchmarks.engines import PEERS, Contender
from benchmarks.layers import DEPTHWISE_FAMILIES, Layer, load_layers


@dataclass(frozen=True)
class Lineup:
    dwplan: Contender
    floor: Contender
    float32: Contender | None  # dwplan again, to price another type
    peers: list[Contender]


@dataclass(frozen=True)
class Suite:
    title: str
    families: tuple[str, ...] = DEPTHWISE_FAMILIES
    # None leaves the choice to each layer.
    layout: str | None = "NHWC"
    dtype: str | None = "float32"
    isa: str | None = None
    operation: str = "conv"
    is_sweep: bool = False

    def listed_layers(self) -> list[Layer]:
        layers = load_layers() + load_layers("slow_layers.json")
        layers += load_layers("transposed_layers.json")
        return [layer for layer in layers if layer.family in self.families]

    def lineup(self, layer: Layer, threads: int) -> Lineup:
        layout, dtype = self.layout or layer.layout, self.dtype or layer.dtype
        dwplan = Contender("dwplan", layout, dtype, self.isa, self.operation, threads)
        return Lineup(
            dwplan,
            floor=replace(dwplan, engine="floor", layout="NHWC"),
            float32=None if self.dtype in (None, "float32") else replace(dwplan, dtype="float32"),
            peers=[
                p for p in _peers_of(dwplan) if not (layer.transposed and p.engine == "xnnpack")
            ],
        )


def _peers_of(dwplan: Contender) -> list[Contender]:
    # Against NHWC a peer may pick its layout. Against NCHW it takes and gives NCHW.
    layouts = ["NHWC", "NCHW"] if dwplan.layout == "NHWC" else ["NCHW"]
    if dwplan.operation != "conv" or dwplan.dtype == "float64":
        ways = []
    elif dwplan.dtype == "float16":
        ways = [("torch", "float16")]
    elif dwplan.dtype != "float32":  # LiteRT has per-channel weights only with int8 input
        ways = [("xnnpack", "int8"), ("onnxruntime", "int8"), ("onnxruntime", "uint8")]
        layouts = [dwplan.layout]  # their 8-bit kernels are all NHWC
    elif dwplan.isa:  # the others cannot be held to an instruction set
        ways = [("torch", "float32"), ("openvino", "float32")]
    else:
        ways = [(engine, "float32") for engine in PEERS]
    return [
        replace(dwplan, engine=engine, dtype=dtype, layout=layout)
        for engine, dtype in ways
        for layout in layouts
        if (engine, layout) != ("xnnpack", "NCHW")
    ]


_DENSE = ("dense",)
_TRANSPOSED = ("transposed-depthwise", "transposed-dense")

SUITES = {
    "nhwc": Suite("Depthwise, float32, NHWC"),
    "nchw": Suite("Depthwise, float32, NCHW", layout="NCHW"),
    "avx2": Suite("Depthwise, float32, NHWC, AVX2 on both sides", isa="avx2"),
    "int8": Suite("Depthwise, int8", dtype="int8"),
    "uint8": Suite("Depthwise, uint8", dtype="uint8"),
    "float16": Suite("Depthwise, float16", dtype="float16"),
    "float64": Suite("Depthwise, float64", dtype="float64"),
    "dense": Suite("Dense, float32", _DENSE),
    "dense-int8": Suite("Dense, int8", _DENSE, dtype="int8"),
    "dense-uint8": Suite("Dense, uint8", _DENSE, dtype="uint8"),
    "transposed": Suite("Transposed, float32, NHWC", _TRANSPOSED),
    "transposed-nchw": Suite("Transposed, float32, NCHW", _TRANSPOSED, layout="NCHW"),
    "im2col": Suite("im2col, NHWC", _DENSE, operation="im2col"),
    "im2col-nchw": Suite("im2col, NCHW", _DENSE, layout="NCHW", operation="im2col"),
    "slow": Suite("Shapes reported slow elsewhere", ("slow",), layout=None, dtype=None),
    "sweep": Suite("Random depthwise shapes", (), layout=None, dtype=None, is_sweep=True),
    "sweep-dense": Suite("Random dense shapes", _DENSE, layout=None, dtype=None, is_sweep=True),
}
