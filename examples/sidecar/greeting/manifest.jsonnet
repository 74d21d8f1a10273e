// In the style of the original controller: external variables in, an array out.
local name = std.extVar('name');
local spec = std.parseJson(std.extVar('spec'));

[
  {
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata: { name: name + '-page' },
    data: { 'index.html': '<p>Hello, %s.</p>' % std.escapeStringXML(spec.data.who) },
  },
]
