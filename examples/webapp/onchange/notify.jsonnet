local notify = import 'notify.libsonnet';

function(name, spec, previous) notify(name + '-changed', [name, 'goes from', previous.image, 'to', spec.image])
