local notify = import 'notify.libsonnet';

function(name, spec) notify(name + '-created', [name, 'starts with', spec.image])
