local notify = import 'notify.libsonnet';

function(name, spec) notify(name + '-deleted', [name, 'ends with', spec.image])
