error: 'Field does not exist: image'
