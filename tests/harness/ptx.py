"""Translate PTX, the assembly that NVRTC makes, into C++ that runs on the harness's scheduler.

Each instruction becomes one statement, with the help of `ptx.h`:

    mad.lo.s32 %r4, %r1, 256, %r3;    ->    r4 = (s32)((s32)r1 * (s32)256ULL + (s32)r3);

An instruction is known only with the modifiers and types that are listed here. So `add.f64`, which
a GPU may fuse with a product, is unknown, while `add.rn.f64` is not.
"""

import re

import numpy as np

# `Work` in ptx.h.
WORK = np.dtype(
    [
        (name, "i8")
        for name in ("instructions", "shared_atomics", "global_atomics", "global_bytes", "stores")
    ]
)

_ORDERS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNORDERED = "__builtin_isunordered({0}, {1})"

# The formulas read each operand as the instruction's type, T. WIDE is twice as wide.
_ON_INTEGERS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul.lo": "{0} * {1}",
    "mul.hi": "({WIDE}){0} * {1} >> {BITS}",
    "mul.wide": "({WIDE}){0} * {1}",
    "mad.lo": "{0} * {1} + {2}",
    "div": "ptx::divide({0}, {1})",
    "rem": "ptx::remainder({0}, {1})",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "shl": "ptx::shift_left({0}, {RAW[1]})",
    "shr": "ptx::shift_right({0}, {RAW[1]})",
    "popc": "__builtin_popcountll({0})",
    "bfi": "ptx::insert_bits({0}, {1}, {2}, {3})",
    **{f"setp.{name}": f"{{0}} {sign} {{1}}" for name, sign in _ORDERS.items()},
}
_ON_WORDS = {
    "brev": "ptx::reverse_bits({0})",
    "prmt": "ptx::permute_bytes({0}, {1}, {2})",
    "clz": "{0} ? __builtin_clz({0}) : 32",
    "bfind.shiftamt": "{0} ? __builtin_clz({0}) : -1",
}
_ON_UNSIGNED = {"bfe": "ptx::extract_bits({0}, {1}, {2})"}
_ON_DOUBLES = {
    "add.rn": "{0} + {1}",
    "sub.rn": "{0} - {1}",
    "mul.rn": "{0} * {1}",
    "div.rn": "{0} / {1}",
    "fma.rn": "__builtin_fma({0}, {1}, {2})",
    "rcp.rn": "1.0 / {0}",
    "sqrt.rn": "__builtin_sqrt({0})",
    "neg": "-{0}",
    "abs": "__builtin_fabs({0})",
    "min": "ptx::least({0}, {1})",
    "max": "ptx::most({0}, {1})",
    "setp.nan": _UNORDERED,
    "setp.num": f"!{_UNORDERED}",
    **{f"setp.{name}": f"{{0}} {sign} {{1}}" for name, sign in _ORDERS.items()},
    **{f"setp.{name}u": f"{_UNORDERED} | ({{0}} {sign} {{1}})" for name, sign in _ORDERS.items()},
    "setp.ne": "__builtin_islessgreater({0}, {1})",
}
_ON_PREDICATES = {
    "mov": "{0}",
    "not": "!{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
}
_FORMULAS = {
    f"{name}.{kind}": formula
    for formulas, kinds in [
        (_ON_INTEGERS, [f"{letter}{bits}" for letter in "bsu" for bits in (16, 32, 64)]),
        (_ON_WORDS, ["b32", "u32"]),
        (_ON_UNSIGNED, ["u32", "u64"]),
        (_ON_DOUBLES, ["f64"]),
        (_ON_PREDICATES, ["pred"]),
    ]
    for name, formula in formulas.items()
    for kind in kinds
}
# By a pattern of the whole instruction, which ends with the type made and the type read.
_CONVERSIONS = {
    r"cvt\.[su]\d+\.[su]\d+": "{0}",
    r"cvt\.rn\.f64\.[su]\d+": "{0}",
    r"cvt\.f64\.f32": "{0}",
    r"cvt\.ftz\.f64\.f32": "ptx::flush_subnormal({0})",
    r"cvt\.rni\.f64\.f64": "__builtin_rint({0})",
    r"cvt\.rzi\.s64\.f64": "ptx::saturate({0})",
}
_SPECIAL_REGISTERS = {
    "%tid.x": "threadIdx.x",
    "%ctaid.x": "blockIdx.x",
    "%ntid.x": "ptx::n_threads",
    "%nctaid.x": "ptx::n_blocks",
}
# The lane that a shuffle reads, and the bound on it that means the whole warp.
_SHUFFLES = {"idx": ("{0}", 31), "bfly": ("{own} ^ {0}", 31), "up": ("{own} - {0}", 0)}
_TYPE = r"([bsuf](?:8|16|32|64))"


class UnknownInstruction(Exception):
    pass


def translate(ptx):
    """C++ with a function `launch_NAME` for each kernel."""
    ptx = re.sub(r"//.*", "", ptx)
    kernels = re.finditer(r"\.entry (\w+)\((.*?)\).*?^\{(.*?)^\}", ptx, re.S | re.M)
    return "\n".join(
        _Kernel(found[1], found[2], found[3], ptx.count("\n", 0, found.start(3)) + 1).code()
        for found in kernels
    )


def _bits(kind):
    return int(kind[1:])


def _items(vector):
    return [item.strip() for item in vector.strip("{}").split(",")]


class _Kernel:
    def __init__(self, name, parameters, body, first_line):
        self.name, self.body, self.line = name, body, first_line
        names = re.findall(r"\w+_param_\d+", parameters)
        self.symbols = {own: f"(u64)args[{i}]" for i, own in enumerate(names)} | _SPECIAL_REGISTERS
        self.shared_bytes = 0
        self.declared, self.registers = set(), set()  # kinds such as "%rd", and those in use
        self.statements = []
        self.uncounted = 0  # instructions since the last label or branch

    def code(self):
        for line in self.body.split("\n"):
            for text in line.split(";"):
                self.read(text.strip().lstrip("{} \t"))
            self.line += 1
        return "\n".join(
            [
                f"static void run_{self.name}(void** args) {{",
                f"if (!ptx::enter({self.shared_bytes})) return;",
                *(f"u64 {register};" for register in sorted(self.registers)),
                *self.statements,
                "}",
                f'extern "C" const char* launch_{self.name}'
                "(void** args, int blocks, int threads, unsigned seed, ptx::Work* work) {",
                f"return ptx::launch(run_{self.name}, args, blocks, threads, seed, work); }}",
            ]
        )

    def read(self, text):
        if not text or text.startswith(".pragma"):
            return
        if found := re.fullmatch(r"\.reg \.\w+\s+(%[a-z]+)(<\d+>)?", text):
            self.declared.add(found[1])
        elif found := re.fullmatch(rf"\.shared \.align (\d+) \.{_TYPE} (\w+)(?:\[(\d+)\])?", text):
            alignment, kind, name, length = found.groups()
            self.shared_bytes += -self.shared_bytes % int(alignment)
            self.symbols[name] = str(self.shared_bytes)
            self.shared_bytes += _bits(kind) // 8 * int(length or 1)
        elif text.endswith(":"):
            self.count()
            self.statements.append(f"{text};")
        else:
            self.instruction(text)

    def count(self):
        if self.uncounted:
            self.statements.append(f"ptx::work->instructions += {self.uncounted};")
        self.uncounted = 0

    def instruction(self, text):
        guard, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", text).groups()
        operands = re.findall(r"\{[^}]*\}|[^,\s]+", rest)
        self.uncounted += 1
        if opcode.startswith(("bra", "ret")):
            self.count()
        try:
            statement = self.statement(opcode, operands)
            condition = f"if ({self.raw(guard)}) " if guard else ""
        except UnknownInstruction:
            raise UnknownInstruction(f"{self.name}, line {self.line} of its PTX: {text}") from None
        self.statements.append(f"{condition}{{ {statement} }}")

    def statement(self, opcode, operands):
        if opcode in _FORMULAS:
            return self.calculate(opcode, *operands)
        for pattern, formula in _CONVERSIONS.items():
            if re.fullmatch(pattern, opcode):
                *_, made, read = opcode.split(".")
                return self.set(operands[0], made, formula.format(self.get(operands[1], read)))
        for pattern, method in _STATEMENTS.items():
            if found := re.fullmatch(pattern, opcode):
                return method(self, *found.groups(), *operands)
        raise UnknownInstruction

    # Operands

    def raw(self, operand):
        """The operand's bits."""
        if operand in self.symbols:
            return self.symbols[operand]
        if operand.startswith("!"):
            return f"!{self.raw(operand[1:])}"
        if re.fullmatch(r"0d[0-9A-F]{16}|0f[0-9A-F]{8}", operand):
            return f"0x{operand[2:]}ULL"
        if re.fullmatch(r"-?(\d+|0x[0-9A-Fa-f]+)U?", operand):
            return f"{operand.removesuffix('U')}ULL"
        if operand.rstrip("0123456789") not in self.declared:
            raise UnknownInstruction
        self.registers.add(operand[1:])
        return operand[1:]

    def get(self, operand, kind):
        if kind[0] == "f":
            return f"AS({kind}, (u{_bits(kind)}){self.raw(operand)})"
        return f"({kind}){self.raw(operand)}"

    def set(self, register, kind, expression):
        value = f"({kind})({expression})"
        bits = f"AS(u{_bits(kind)}, {value})" if kind[0] == "f" else value
        return f"{self.raw(register)} = {bits};"

    def pointer(self, action, space, address, kind, length=1):
        """Declares `at`, for `length` items at an address such as [%rd1+8]."""
        base, _, offset = address.strip("[]").partition("+")
        where, size = f"{self.raw(base)} + {offset or 0}", length * _bits(kind) // 8
        if space != "param":
            where = f"ptx::to_{action}<ptx::{space.upper()}>({where}, {size})"
        kind = kind.replace("f", "b")
        return f"{kind}* at = ({kind}*)({where});"

    # Instructions

    def calculate(self, opcode, target, *operands):
        name, kind = opcode.rsplit(".", 1)
        facts = {"RAW": [self.raw(operand) for operand in operands]}
        if kind != "pred":
            facts |= {"BITS": _bits(kind), "WIDE": f"{kind[0]}{2 * _bits(kind)}"}
        value = _FORMULAS[opcode].format(*(self.get(own, kind) for own in operands), **facts)
        if name.startswith("setp"):
            return self.set(target, "pred", value)
        return self.set(target, facts["WIDE"] if name == "mul.wide" else kind, value)

    def move(self, kind, target, source):
        """A vector on either side is the parts of the other side, lowest first."""
        parts = _items(target if target.startswith("{") else source)
        width = _bits(kind) // len(parts)
        if target.startswith("{"):
            return " ".join(
                self.set(part, f"b{width}", f"{self.raw(source)} >> {i * width}")
                for i, part in enumerate(parts)
            )
        shifted = (f"(u64)(b{width}){self.raw(own)} << {i * width}" for i, own in enumerate(parts))
        return self.set(target, "b64", " | ".join(shifted))

    def select(self, target, if_true, if_false, predicate):
        choice = f"{self.raw(predicate)} ? {self.raw(if_true)} : {self.raw(if_false)}"
        return self.set(target, "b64", choice)

    def load(self, space, kind, targets, address):
        targets = _items(targets)
        copies = (f"{self.raw(target)} = at[{i}];" for i, target in enumerate(targets))
        return self.pointer("load", space, address, kind, len(targets)) + " ".join(copies)

    def store(self, space, kind, address, sources):
        sources = _items(sources)
        copies = (f"at[{i}] = {self.raw(source)};" for i, source in enumerate(sources))
        return self.pointer("store", space, address, kind, len(sources)) + " ".join(copies)

    def update(self, space, operation, kind, target, address, operand):
        """Threads take turns, so any update is atomic."""
        after = _ON_INTEGERS[operation].format("before", self.get(operand, kind))
        pointer = self.pointer("update", space, address, kind)
        return f"{pointer} {kind} before = *at; *at = {after}; {self.raw(target)} = before;"

    def shuffle(self, mode, targets, value, which, segments, mask):
        formula, bound = _SHUFFLES[mode]
        lane = formula.format(f"({self.get(which, 's32')} & 31)", own="(s32)(threadIdx.x % 32)")
        target, _, inside = targets.partition("|")
        args = self.raw(value), "lane", self.raw(segments), bound, self.raw(mask), self.line
        received = self.set(target, "b32", f"ptx::shuffle({', '.join(map(str, args))})")
        flag = self.set(inside, "pred", "lane >= 0") if inside else ""
        return f"int lane = {lane}; {received} {flag}"

    def ballot(self, target, vote, mask):
        votes = f"host::ballot({self.raw(mask)}, {self.raw(vote)}, {self.line})"
        return self.set(target, "b32", votes)

    def barrier(self, of_warp, *operands):
        if operands != (("-1",) if of_warp else ("0",)):  # all lanes, or the one usual barrier
            raise UnknownInstruction
        return f"host::{'warp_' if of_warp else ''}barrier({self.line});"

    def shared_to_generic(self, target, offset):
        return self.set(target, "u64", f"ptx::shared_memory + {self.get(offset, 'u32')}")


# By a pattern of the instruction. Its groups come before the operands.
_STATEMENTS = {
    rf"mov\.{_TYPE}": _Kernel.move,
    r"selp\.\w+": _Kernel.select,
    rf"ld\.(param|global|shared)(?:\.nc)?(?:\.v[24])?\.{_TYPE}": _Kernel.load,
    rf"st\.(global|shared)(?:\.v[24])?\.{_TYPE}": _Kernel.store,
    r"atom\.(global|shared)\.(add|max)\.(u32|u64)": _Kernel.update,
    r"shfl\.sync\.(idx|bfly|up)\.b32": _Kernel.shuffle,
    r"vote\.sync\.ballot\.b32": _Kernel.ballot,
    r"bar(\.warp)?\.sync": _Kernel.barrier,
    r"cvta\.to\.global\.(u64)": _Kernel.move,
    r"cvta\.shared\.u64": _Kernel.shared_to_generic,
    r"bra(?:\.uni)?": lambda _, label: f"goto {label};",
    r"ret": lambda _: "return;",
}
