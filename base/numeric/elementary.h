#pragma once

// The C library's functions differ in their last bit between versions and processors. These use only
// correctly rounded operations, so statistics, metrics and predictions have the same bits everywhere.
namespace lockstep::numeric {

// Within one unit in the last place.
double exp(double x);
// Almost always correctly rounded, as the C library's is. Checkpoints record a digest of samples that it has
// scaled, so it must keep its bits.
double log(double x);
// log(1 + x), within two units in the last place.
double log1p(double x);
// Of an angle in radians. Their error is about 1e-15 times the angle, or times 1 for a smaller one.
double cos(double angle);
double sin(double angle);

}  // namespace lockstep::numeric
