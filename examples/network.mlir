// Two residual blocks, as an exporter writes them: NCHW, with transposes around each
// convolution and BatchNorm spelled out. The weights are computed from a few numbers,
// to keep this file small. They are constant, so no timing includes that.
func.func @main(%image: tensor<1x64x56x56xf32>) -> tensor<1x64x56x56xf32> {
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %filter = "tosa.const"() <{values = dense<[[[[5.09]]], [[[8.6]]], [[[2.15]]], [[[8.59]]], [[[3.49]]], [[[4.39]]], [[[7.62]]], [[[4.27]]], [[[5.4]]], [[[1.22]]], [[[7.03]]], [[[5.31]]], [[[3.64]]], [[[7.31]]], [[[3.43]]], [[[4.63]]], [[[2.07]]], [[[4.22]]], [[[2.63]]], [[[3.1]]], [[[7.0]]], [[[3.24]]], [[[4.88]]], [[[8.85]]], [[[8.69]]], [[[6.8]]], [[[5.33]]], [[[3.22]]], [[[2.29]]], [[[8.76]]], [[[5.13]]], [[[1.93]]], [[[5.99]]], [[[7.21]]], [[[5.9]]], [[[8.34]]], [[[1.32]]], [[[5.23]]], [[[4.67]]], [[[1.5]]], [[[6.13]]], [[[7.82]]], [[[5.74]]], [[[3.08]]], [[[7.72]]], [[[5.08]]], [[[5.09]]], [[[7.02]]], [[[2.18]]], [[[7.56]]], [[[6.47]]], [[[7.3]]], [[[2.53]]], [[[7.42]]], [[[2.53]]], [[[1.65]]], [[[7.84]]], [[[7.89]]], [[[8.01]]], [[[4.78]]], [[[3.19]]], [[[1.06]]], [[[6.17]]], [[[6.76]]]]> : tensor<64x1x1x1xf32>}> : () -> tensor<64x1x1x1xf32>
  %channel = "tosa.const"() <{values = dense<[[[[7.68, 3.26, 2.72, 6.11, 7.44, 8.71, 2.2, 4.86, 8.16, 4.38, 5.72, 1.2, 6.39, 8.35, 7.61, 8.08, 6.28, 2.96, 7.15, 2.69, 7.65, 1.5, 7.6, 2.32, 4.0, 3.53, 6.53, 2.43, 4.17, 1.05, 3.1, 4.37, 1.85, 6.07, 4.04, 6.8, 6.23, 4.45, 7.94, 6.06, 7.48, 3.73, 5.35, 2.57, 8.97, 2.95, 3.05, 1.59, 3.06, 7.11, 6.58, 2.03, 4.01, 4.37, 6.32, 4.65, 5.69, 7.72, 6.81, 3.92, 4.59, 3.94, 1.88, 2.63]]]]> : tensor<1x1x1x64xf32>}> : () -> tensor<1x1x1x64xf32>
  %tap = "tosa.const"() <{values = dense<[[[[3.27], [3.51], [3.5]], [[5.61], [8.77], [7.2]], [[7.33], [7.07], [5.78]]]]> : tensor<1x3x3x1xf32>}> : () -> tensor<1x3x3x1xf32>
  %gain = "tosa.const"() <{values = dense<0.06> : tensor<1x1x1x1xf32>}> : () -> tensor<1x1x1x1xf32>
  %mean = "tosa.const"() <{values = dense<[[[[-0.06]], [[-0.19]], [[0.0]], [[-0.22]], [[-0.22]], [[0.29]], [[-0.01]], [[-0.01]], [[0.1]], [[-0.08]], [[-0.05]], [[0.09]], [[0.06]], [[-0.23]], [[0.17]], [[-0.12]], [[-0.21]], [[-0.18]], [[-0.08]], [[0.33]], [[-0.24]], [[0.03]], [[-0.43]], [[-0.0]], [[0.18]], [[-0.05]], [[-0.13]], [[0.05]], [[0.14]], [[0.13]], [[0.39]], [[0.04]], [[-0.12]], [[-0.03]], [[-0.01]], [[0.02]], [[-0.01]], [[0.03]], [[-0.33]], [[0.17]], [[-0.11]], [[-0.23]], [[0.13]], [[0.26]], [[0.1]], [[0.03]], [[-0.19]], [[0.57]], [[0.18]], [[-0.23]], [[-0.16]], [[0.02]], [[-0.31]], [[0.03]], [[-0.09]], [[0.25]], [[0.19]], [[-0.54]], [[0.01]], [[-0.32]], [[0.22]], [[0.03]], [[0.11]], [[-0.21]]]]> : tensor<1x64x1x1xf32>}> : () -> tensor<1x64x1x1xf32>
  %variance = "tosa.const"() <{values = dense<[[[[1.36]], [[1.23]], [[1.1]], [[0.79]], [[1.28]], [[0.75]], [[0.58]], [[1.46]], [[1.04]], [[1.27]], [[1.03]], [[1.11]], [[0.53]], [[0.69]], [[1.17]], [[1.07]], [[0.66]], [[1.45]], [[0.65]], [[1.01]], [[0.64]], [[1.22]], [[0.78]], [[0.63]], [[0.55]], [[0.67]], [[0.69]], [[1.04]], [[0.95]], [[1.46]], [[1.45]], [[1.3]], [[1.17]], [[1.35]], [[1.44]], [[0.52]], [[0.62]], [[0.86]], [[0.59]], [[1.1]], [[0.76]], [[0.76]], [[0.79]], [[0.6]], [[1.24]], [[1.15]], [[1.11]], [[0.53]], [[0.93]], [[1.19]], [[0.66]], [[0.89]], [[0.52]], [[0.58]], [[0.72]], [[0.91]], [[0.96]], [[1.38]], [[0.82]], [[0.52]], [[1.33]], [[0.56]], [[0.59]], [[1.46]]]]> : tensor<1x64x1x1xf32>}> : () -> tensor<1x64x1x1xf32>
  %gamma = "tosa.const"() <{values = dense<[[[[0.88]], [[0.67]], [[0.57]], [[0.69]], [[0.67]], [[0.94]], [[0.71]], [[0.54]], [[0.96]], [[0.81]], [[0.56]], [[0.56]], [[0.73]], [[0.55]], [[0.82]], [[0.81]], [[0.52]], [[0.9]], [[0.89]], [[0.96]], [[0.84]], [[0.85]], [[0.58]], [[0.51]], [[0.53]], [[0.98]], [[0.82]], [[0.97]], [[0.67]], [[0.88]], [[0.53]], [[0.58]], [[0.64]], [[0.78]], [[0.78]], [[0.75]], [[0.71]], [[0.79]], [[0.98]], [[0.73]], [[0.92]], [[0.53]], [[0.69]], [[0.78]], [[0.81]], [[0.63]], [[0.7]], [[0.97]], [[0.82]], [[0.79]], [[0.53]], [[0.53]], [[0.61]], [[0.57]], [[0.99]], [[0.5]], [[0.68]], [[0.53]], [[0.82]], [[0.52]], [[0.53]], [[0.54]], [[0.64]], [[0.79]]]]> : tensor<1x64x1x1xf32>}> : () -> tensor<1x64x1x1xf32>
  %beta = "tosa.const"() <{values = dense<[[[[-0.18]], [[-0.04]], [[-0.1]], [[0.19]], [[0.23]], [[0.0]], [[0.09]], [[-0.27]], [[0.13]], [[-0.01]], [[0.1]], [[0.32]], [[-0.46]], [[0.05]], [[-0.22]], [[0.12]], [[-0.26]], [[-0.1]], [[0.04]], [[0.12]], [[0.01]], [[-0.16]], [[-0.11]], [[0.18]], [[-0.0]], [[-0.34]], [[0.17]], [[0.08]], [[0.17]], [[-0.07]], [[0.17]], [[-0.21]], [[0.11]], [[-0.1]], [[0.13]], [[0.2]], [[-0.15]], [[-0.01]], [[0.01]], [[0.24]], [[0.14]], [[-0.24]], [[0.09]], [[0.15]], [[0.42]], [[-0.34]], [[-0.11]], [[0.27]], [[-0.27]], [[-0.24]], [[0.1]], [[0.2]], [[-0.13]], [[0.11]], [[0.02]], [[0.3]], [[-0.0]], [[0.2]], [[-0.18]], [[-0.04]], [[-0.02]], [[0.23]], [[0.12]], [[-0.15]]]]> : tensor<1x64x1x1xf32>}> : () -> tensor<1x64x1x1xf32>
  %pair = tosa.mul %filter, %channel, %shift : (tensor<64x1x1x1xf32>, tensor<1x1x1x64xf32>, tensor<1xi8>) -> tensor<64x1x1x64xf32>
  %phase0 = tosa.mul %pair, %tap, %shift : (tensor<64x1x1x64xf32>, tensor<1x3x3x1xf32>, tensor<1xi8>) -> tensor<64x3x3x64xf32>
  %scale = tosa.rsqrt %variance : (tensor<1x64x1x1xf32>) -> tensor<1x64x1x1xf32>

  // Layer 1
  %phase1 = tosa.add %phase0, %pair : (tensor<64x3x3x64xf32>, tensor<64x1x1x64xf32>) -> tensor<64x3x3x64xf32>
  %wave1 = tosa.sin %phase1 : (tensor<64x3x3x64xf32>) -> tensor<64x3x3x64xf32>
  %w1 = tosa.mul %wave1, %gain, %shift : (tensor<64x3x3x64xf32>, tensor<1x1x1x1xf32>, tensor<1xi8>) -> tensor<64x3x3x64xf32>
  %nhwc1 = tosa.transpose %image {perms = array<i32: 0, 2, 3, 1>} : (tensor<1x64x56x56xf32>) -> tensor<1x56x56x64xf32>
  %conv1 = tosa.conv2d %nhwc1, %w1, %zero, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>} : (tensor<1x56x56x64xf32>, tensor<64x3x3x64xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x56x56x64xf32>
  %nchw1 = tosa.transpose %conv1 {perms = array<i32: 0, 3, 1, 2>} : (tensor<1x56x56x64xf32>) -> tensor<1x64x56x56xf32>
  %centred1 = tosa.sub %nchw1, %mean : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>) -> tensor<1x64x56x56xf32>
  %normal1 = tosa.mul %centred1, %scale, %shift : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>, tensor<1xi8>) -> tensor<1x64x56x56xf32>
  %scaled1 = tosa.mul %normal1, %gamma, %shift : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>, tensor<1xi8>) -> tensor<1x64x56x56xf32>
  %shifted1 = tosa.add %scaled1, %beta : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>) -> tensor<1x64x56x56xf32>
  %relu1 = tosa.clamp %shifted1 {min_val = 0.0 : f32, max_val = 3.40282347E+38 : f32} : (tensor<1x64x56x56xf32>) -> tensor<1x64x56x56xf32>

  // Layer 2
  %phase2 = tosa.add %phase1, %pair : (tensor<64x3x3x64xf32>, tensor<64x1x1x64xf32>) -> tensor<64x3x3x64xf32>
  %wave2 = tosa.sin %phase2 : (tensor<64x3x3x64xf32>) -> tensor<64x3x3x64xf32>
  %w2 = tosa.mul %wave2, %gain, %shift : (tensor<64x3x3x64xf32>, tensor<1x1x1x1xf32>, tensor<1xi8>) -> tensor<64x3x3x64xf32>
  %nhwc2 = tosa.transpose %relu1 {perms = array<i32: 0, 2, 3, 1>} : (tensor<1x64x56x56xf32>) -> tensor<1x56x56x64xf32>
  %conv2 = tosa.conv2d %nhwc2, %w2, %zero, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>} : (tensor<1x56x56x64xf32>, tensor<64x3x3x64xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x56x56x64xf32>
  %nchw2 = tosa.transpose %conv2 {perms = array<i32: 0, 3, 1, 2>} : (tensor<1x56x56x64xf32>) -> tensor<1x64x56x56xf32>
  %centred2 = tosa.sub %nchw2, %mean : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>) -> tensor<1x64x56x56xf32>
  %normal2 = tosa.mul %centred2, %scale, %shift : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>, tensor<1xi8>) -> tensor<1x64x56x56xf32>
  %scaled2 = tosa.mul %normal2, %gamma, %shift : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>, tensor<1xi8>) -> tensor<1x64x56x56xf32>
  %shifted2 = tosa.add %scaled2, %beta : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>) -> tensor<1x64x56x56xf32>
  %sum2 = tosa.add %shifted2, %image : (tensor<1x64x56x56xf32>, tensor<1x64x56x56xf32>) -> tensor<1x64x56x56xf32>
  %relu2 = tosa.clamp %sum2 {min_val = 0.0 : f32, max_val = 3.40282347E+38 : f32} : (tensor<1x64x56x56xf32>) -> tensor<1x64x56x56xf32>

  // Layer 3
  %phase3 = tosa.add %phase2, %pair : (tensor<64x3x3x64xf32>, tensor<64x1x1x64xf32>) -> tensor<64x3x3x64xf32>
  %wave3 = tosa.sin %phase3 : (tensor<64x3x3x64xf32>) -> tensor<64x3x3x64xf32>
  %w3 = tosa.mul %wave3, %gain, %shift : (tensor<64x3x3x64xf32>, tensor<1x1x1x1xf32>, tensor<1xi8>) -> tensor<64x3x3x64xf32>
  %nhwc3 = tosa.transpose %relu2 {perms = array<i32: 0, 2, 3, 1>} : (tensor<1x64x56x56xf32>) -> tensor<1x56x56x64xf32>
  %conv3 = tosa.conv2d %nhwc3, %w3, %zero, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>} : (tensor<1x56x56x64xf32>, tensor<64x3x3x64xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x56x56x64xf32>
  %nchw3 = tosa.transpose %conv3 {perms = array<i32: 0, 3, 1, 2>} : (tensor<1x56x56x64xf32>) -> tensor<1x64x56x56xf32>
  %centred3 = tosa.sub %nchw3, %mean : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>) -> tensor<1x64x56x56xf32>
  %normal3 = tosa.mul %centred3, %scale, %shift : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>, tensor<1xi8>) -> tensor<1x64x56x56xf32>
  %scaled3 = tosa.mul %normal3, %gamma, %shift : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>, tensor<1xi8>) -> tensor<1x64x56x56xf32>
  %shifted3 = tosa.add %scaled3, %beta : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>) -> tensor<1x64x56x56xf32>
  %relu3 = tosa.clamp %shifted3 {min_val = 0.0 : f32, max_val = 3.40282347E+38 : f32} : (tensor<1x64x56x56xf32>) -> tensor<1x64x56x56xf32>

  // Layer 4
  %phase4 = tosa.add %phase3, %pair : (tensor<64x3x3x64xf32>, tensor<64x1x1x64xf32>) -> tensor<64x3x3x64xf32>
  %wave4 = tosa.sin %phase4 : (tensor<64x3x3x64xf32>) -> tensor<64x3x3x64xf32>
  %w4 = tosa.mul %wave4, %gain, %shift : (tensor<64x3x3x64xf32>, tensor<1x1x1x1xf32>, tensor<1xi8>) -> tensor<64x3x3x64xf32>
  %nhwc4 = tosa.transpose %relu3 {perms = array<i32: 0, 2, 3, 1>} : (tensor<1x64x56x56xf32>) -> tensor<1x56x56x64xf32>
  %conv4 = tosa.conv2d %nhwc4, %w4, %zero, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>} : (tensor<1x56x56x64xf32>, tensor<64x3x3x64xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x56x56x64xf32>
  %nchw4 = tosa.transpose %conv4 {perms = array<i32: 0, 3, 1, 2>} : (tensor<1x56x56x64xf32>) -> tensor<1x64x56x56xf32>
  %centred4 = tosa.sub %nchw4, %mean : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>) -> tensor<1x64x56x56xf32>
  %normal4 = tosa.mul %centred4, %scale, %shift : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>, tensor<1xi8>) -> tensor<1x64x56x56xf32>
  %scaled4 = tosa.mul %normal4, %gamma, %shift : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>, tensor<1xi8>) -> tensor<1x64x56x56xf32>
  %shifted4 = tosa.add %scaled4, %beta : (tensor<1x64x56x56xf32>, tensor<1x64x1x1xf32>) -> tensor<1x64x56x56xf32>
  %sum4 = tosa.add %shifted4, %relu2 : (tensor<1x64x56x56xf32>, tensor<1x64x56x56xf32>) -> tensor<1x64x56x56xf32>
  %relu4 = tosa.clamp %sum4 {min_val = 0.0 : f32, max_val = 3.40282347E+38 : f32} : (tensor<1x64x56x56xf32>) -> tensor<1x64x56x56xf32>
  return %relu4 : tensor<1x64x56x56xf32>
}
