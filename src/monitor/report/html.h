// Text as it goes into a page.
#pragma once

#include <string>
#include <string_view>

namespace propane::monitor {

// Takes any bytes. The result is only ever text, between tags or within an attribute's quotes.
std::string escape_html(std::string_view bytes);

}  // namespace propane::monitor
