// Numbers from text, whatever the locale of the program that has loaded the library.
#pragma once

namespace propane {

// Acts as strtod with a point for the decimal mark. libc++ has no from_chars for doubles.
double read_double(const char* text, char** end);

}  // namespace propane
