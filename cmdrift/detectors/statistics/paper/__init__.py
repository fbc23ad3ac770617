"""The statistics behind the `paper` profile's episodes. The default uses none of them."""
