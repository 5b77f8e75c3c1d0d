# Builds the last commit of the tap that this file is in: see docs/api.md. The tap is a clone, since
# Homebrew's sandbox may not read a checkout in the user's home. Homebrew has never run it.
class Propane < Formula
  desc "Train language models on the Apple Neural Engine, its emulator or a CPU"
  license "MIT"
  head "file://#{Pathname(__FILE__).dirname.parent}", using: :git, branch: "main"

  depends_on "cli11" => :build
  depends_on "cmake" => :build
  depends_on "cpp-httplib" => :build
  depends_on "flatbuffers" => :build
  depends_on "nlohmann-json" => :build
  depends_on "pkgconf" => :build
  depends_on "fmt"
  depends_on "highway"
  depends_on "libcsv"
  depends_on macos: :sonoma
  depends_on "pcre2"
  depends_on "utf8proc"
  depends_on "xxhash"
  depends_on "ggml" => :optional
  depends_on "open-mpi" => :optional

  uses_from_macos "curl"
  uses_from_macos "libedit"

  def install
    system "cmake", "-S", ".", "-B", "build", "-DPROPANE_TESTS=OFF", *std_cmake_args
    system "cmake", "--build", "build"
    system "cmake", "--install", "build"
  end

  test do
    (testpath/"text.txt").write "The cat sat on the mat. " * 100
    system bin/"propane", "train", "--model", "tiny", "--data", "text.txt", "--out", "run",
           "--steps", "2", "--seq-len", "32", "--device", "cpu"
    assert_path_exists testpath/"run/model.safetensors"
  end
end
