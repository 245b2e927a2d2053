// Aligns and restores one face with a TorchScript file from `fsr export`. Images are binary PPM files.
//
//     restore_face MODEL.pt INPUT.ppm OUTPUT.ppm X1 Y1 X2 Y2 X3 Y3 X4 Y4 X5 Y5

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/serialization/import.h>

#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

// Returns a (3, H, W) uint8 tensor.
at::Tensor read_ppm(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string magic;
  int64_t width = 0, height = 0, max_value = 0;
  file >> magic >> width >> height >> max_value;
  if (magic != "P6" || max_value != 255) throw std::runtime_error(path + " is not an 8-bit binary PPM file");
  at::Tensor pixels = at::empty({height, width, 3}, at::kByte);
  file.ignore().read(static_cast<char*>(pixels.data_ptr()), pixels.numel());
  if (!file) throw std::runtime_error(path + " is truncated");
  return pixels.permute({2, 0, 1});
}

// Takes a (3, H, W) tensor in [0, 1].
void write_ppm(const std::string& path, const at::Tensor& image) {
  at::Tensor pixels = image.mul(255).round().to(at::kByte).permute({1, 2, 0}).contiguous();
  std::ofstream file(path, std::ios::binary);
  file << "P6\n" << pixels.size(1) << ' ' << pixels.size(0) << "\n255\n";
  file.write(static_cast<const char*>(pixels.data_ptr()), pixels.numel()).flush();
  if (!file) throw std::runtime_error(path + " cannot be written");
}

int main(int argc, char** argv) try {
  if (argc != 14) throw std::runtime_error("usage: restore_face MODEL.pt INPUT.ppm OUTPUT.ppm X1 Y1 ... X5 Y5");
  c10::InferenceMode inference_mode;
  torch::jit::Module model = torch::jit::load(argv[1]);
  at::Tensor landmarks = at::empty({1, 5, 2}, at::kFloat);
  for (int index = 0; index < 10; ++index) landmarks.data_ptr<float>()[index] = std::stof(argv[4 + index]);
  at::Tensor faces = model.run_method("align_and_restore", read_ppm(argv[2]), landmarks).toTensor();
  write_ppm(argv[3], faces[0]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
