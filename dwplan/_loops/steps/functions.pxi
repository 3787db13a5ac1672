# Elementary functions of a vector. All pass NaN on, and steps.pyx states their accuracy.

cdef inline vec clamped(vec x, vec low, vec high) noexcept nogil:
    return vat_most(vat_least(x, low), high)


cdef inline vec reduced_expm1(vec x, vec* n) noexcept nogil:
    """e**r - 1, where x = n * ln 2 + r and r is small enough for a short Taylor series."""
    cdef int power, degree = 7 if REAL_BYTES == 4 else 13
    cdef double factorial = 1
    n[0] = vsub(vfma(x, vsplat(M_LOG2E), vsplat(ROUNDER)), vsplat(ROUNDER))
    # ln 2 in two parts, the first short enough for its product with n to be exact.
    cdef vec r = vfma(n[0], vsplat(2.1219444005469058e-4), vfma(n[0], vsplat(-0.693359375), x))
    for power in range(1, degree + 1):
        factorial *= power
    cdef vec series = vsplat(1 / factorial)
    for power in range(degree, 2, -1):
        factorial /= power
        series = vfma(series, r, vsplat(1 / factorial))
    return vfma(series, vmul(r, r), r)


cdef inline vec exponential(vec x) noexcept nogil:
    cdef vec n
    cdef real bound = 110 if REAL_BYTES == 4 else 750  # past both underflow and overflow
    cdef vec fraction = reduced_expm1(clamped(x, vsplat(-bound), vsplat(bound)), &n)
    return vscale(vadd(fraction, vsplat(1)), n)


cdef inline vec small_expm1(vec x) noexcept nogil:
    """e**x - 1, accurate near zero too, for |x| up to 80."""
    cdef vec n
    cdef vec fraction = reduced_expm1(x, &n)
    cdef vec power = vpower_of_two(vadd(n, vsplat(ROUNDER)))
    return vfma(fraction, power, vsub(power, vsplat(1)))


cdef inline vec logarithm(vec x) noexcept nogil:
    """n * ln 2 + ln(1 + f), where x = 2**n * (1 + f) and 1 + f is within a factor sqrt 2 of 1.

    ln(1 + f) is 2 * atanh(s) for s = f / (2 + f), whose series is cut at float32's precision.
    """
    cdef vec zero = vsplat(0), least = vsplat(FLT_MIN)
    cdef vec normal = vmul(x, vif_less(x, least, vsplat(1 << 24), vsplat(1)))
    # Where this product overflows, infinity's exponent of 128 is the right one.
    cdef vec n = vexponent(vmul(vabs(normal), vsplat(M_SQRT2)))
    cdef vec f = vsub(vscale(normal, vnegate(n)), vsplat(1))
    cdef vec s = vdiv(f, vadd(f, vsplat(2)))
    cdef vec square = vmul(s, s), series = vsplat(2.0 / 9)
    cdef int power
    for power in range(7, 1, -2):
        series = vfma(series, square, vsplat(2.0 / power))
    # 2 * s is f - s * f, which keeps the rounding of s out of the leading term.
    cdef vec y = vfma(s, vsub(vmul(series, square), f), f)
    y = vfma(vif_less(x, least, vsub(n, vsplat(24)), n), vsplat(M_LN2), y)
    y = vif_less(zero, x, y, vif_less(x, zero, vsplat(NAN), vsplat(-INFINITY)))
    return vif_less(x, vsplat(INFINITY), y, x)


cdef inline vec times_sigmoid(vec factor, vec x) noexcept nogil:
    return vdiv(factor, vadd(vsplat(1), exponential(vnegate(x))))


cdef inline vec hyperbolic_tangent(vec x) noexcept nogil:
    cdef vec grown = small_expm1(vat_most(vabs(vadd(x, x)), vsplat(40)))
    return vcopysign(vdiv(grown, vadd(grown, vsplat(2))), x)


cdef inline vec error_function(vec x) noexcept nogil:
    """1 - e**(x * p(x)), to float32's precision whatever `real` is.

    p is a minimax fit of ln(erfc(x)) / x on [0, 4], weighted for the relative error of erf.
    """
    cdef vec size = vat_most(vabs(x), vsplat(4))
    cdef vec p = vsplat(-4.070366e-05)
    p = vfma(p, size, vsplat(0.0003809686))
    p = vfma(p, size, vsplat(-0.0012516534))
    p = vfma(p, size, vsplat(-0.00020584905))
    p = vfma(p, size, vsplat(0.019321814))
    p = vfma(p, size, vsplat(-0.10281444))
    p = vfma(p, size, vsplat(-0.63661647))
    p = vfma(p, size, vsplat(-1.1283792))
    return vcopysign(small_expm1(vmul(p, size)), x)


cdef inline vec gelu(vec x) noexcept nogil:
    cdef vec gate = vfma(error_function(vmul(x, vsplat(M_SQRT1_2))), vsplat(0.5), vsplat(0.5))
    return vmul(x, gate)


cdef inline vec hardswish(vec x) noexcept nogil:
    return vmul(x, clamped(vmul(vadd(x, vsplat(3)), vsplat(1.0 / 6)), vsplat(0), vsplat(1)))


cdef inline vec prelu(vec x, vec slope) noexcept nogil:
    return vif_less(x, vsplat(0), vmul(x, slope), x)
