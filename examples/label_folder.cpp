// Label a folder of frames with a model that `patchpool export --frame HxW --bgr` wrote.
//
//   g++ -std=c++17 label_folder.cpp -o label_folder $(pkg-config --cflags --libs opencv4)
//   ./label_folder model.onnx FOLDER

#include <filesystem>
#include <iostream>
#include <set>

#include <opencv2/dnn.hpp>
#include <opencv2/imgcodecs.hpp>

int main(int count, char** arguments) {
  if (count != 3) {
    std::cerr << "Usage: label_folder model.onnx FOLDER\n";
    return 2;
  }
  const std::string model = arguments[1];
  const cv::FileStorage about(model + ".json", cv::FileStorage::READ);
  const int shape[] = {1, int(about["height"]), int(about["width"]), 3};
  cv::dnn::Net network = cv::dnn::readNetFromONNX(model);

  int status = 0;
  const std::filesystem::directory_iterator files(arguments[2]);
  for (const auto& path : std::set<std::filesystem::path>(begin(files), end(files))) {
    cv::Mat frame = cv::imread(path.string(), cv::IMREAD_COLOR), pixels, decision;
    if (frame.rows != shape[1] || frame.cols != shape[2]) {
      std::cerr << path << " is not an image of " << shape[2] << "x" << shape[1] << " pixels\n";
      status = 1;
      continue;
    }
    // Only convert. The graph crops, resizes and scales exactly as training did.
    frame.convertTo(pixels, CV_32F);
    network.setInput(cv::Mat(4, shape, CV_32F, pixels.data));
    network.forward("decision").convertTo(decision, CV_32S);
    const cv::FileNode label = about["classes"][*decision.ptr<int>()];
    std::cout << path.filename().string() << "\t"
              << (label.isString() ? label.string() : std::to_string(int(label))) << "\n";
  }
  return status;
}
