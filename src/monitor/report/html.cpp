#include "monitor/report/html.h"

#include "text/printable.h"

namespace propane::monitor {

std::string escape_html(std::string_view bytes) {
  std::string html;
  for (const char c : text::printable(bytes)) {
    switch (c) {
      case '&': html += "&amp;"; break;
      case '<': html += "&lt;"; break;
      case '>': html += "&gt;"; break;
      case '"': html += "&quot;"; break;
      case '\'': html += "&#39;"; break;
      default: html += c;
    }
  }
  return html;
}

}  // namespace propane::monitor
